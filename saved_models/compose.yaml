# docker compose -f saved_models/compose.yaml up
services:
  serving:
    image: tensorflow/serving:${TF_SERVING_VERSION:-2.20.0}
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --max_num_load_retries=0
      - --enable_batching=true
      - --batching_parameters_file=/models/batching.config
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - .:/models:ro
