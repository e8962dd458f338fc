"""Finds a pretrained sentence encoder's files, in a folder or on Hugging Face."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kge_keras.errors import UserError
from kge_keras.io.storage import reading

SUGGESTED = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")  # so no pickle and no code is run
KINDS = ("bert", "xlm-roberta", "roberta")


@cache
def locate_encoder(name: str) -> Path:
    if not all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers"))):
        raise UserError('An encoder needs its extra. In a clone: pip install ".[encoder]"')
    if not (folder := Path(name).expanduser()).is_dir():
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(name, allow_patterns=[*FILES, "1_Pooling/config.json"]))
        except Exception as error:  # the hub's own, and those of whichever HTTP client it uses
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"The encoder {name} is no folder, and cannot be fetched: {cause}"
            ) from error
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise UserError(f"The encoder {name} has no {' or '.join(missing)}.")
    with reading(folder / FILES[0]) as path:
        config = json.loads(path.read_bytes())
    if config.get("model_type") not in KINDS or config.get("hidden_act") != "gelu":
        raise UserError(
            f"The encoder {name} is of the kind {config.get('model_type')}, with "
            f"{config.get('hidden_act')}. Those that work are {', '.join(KINDS)} with gelu, "
            f"such as {SUGGESTED}."
        )
    return folder
