"""`geonames.tsv` is derived from GeoNames (https://www.geonames.org), licensed CC BY 4.0.

The licence is at https://creativecommons.org/licenses/by/4.0/. `tools/make_sample_graph.py` chose
countries and cities and restated them as triples, leaving out some cities' continents on purpose.
"""
