"""Prints the JSON Schema of summary.json."""

import json

import msgspec

from envprof.summary.run import Summary

if __name__ == "__main__":
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Summary)}
    print(json.dumps(schema, indent=1))
