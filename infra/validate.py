"""Check KubeRay objects against the operator's own schemas. An unknown field fails.

    python infra/validate.py SCHEMA_FOLDER [MANIFEST ...]

SCHEMA_FOLDER holds KubeRay's `ray-operator/config/crd/bases/*.yaml`, gzipped or not. The default
manifests are those in infra/kuberay. A CronJob's pod is checked against the pod schema that the
definitions embed.
"""

import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import yaml


def closed(schema: Any) -> Any:
    """Kubernetes drops fields that its schema does not list; JSON Schema has to be told."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(item) for key, item in schema["properties"].items()}
        schema.setdefault("additionalProperties", "x-kubernetes-preserve-unknown-fields" in schema)
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = closed(schema[key])
    return schema


def read_schemas(folder: Path) -> dict[str, Any]:
    schemas = {}
    for path in folder.glob("ray.io_*.yaml*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        spec = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
        for version in spec["versions"]:
            kind = f"{spec['group']}/{version['name']} {spec['names']['kind']}"
            schemas[kind] = closed(version["schema"]["openAPIV3Schema"])
    if not schemas:
        sys.exit(f"{folder} holds no ray.io_*.yaml file.")
    return schemas


def problems(item: dict[str, Any], schemas: dict[str, Any]) -> Iterator[str]:
    if item["kind"] == "CronJob":
        schema = schemas["ray.io/v1 RayJob"]["properties"]["spec"]["properties"]
        schema, item = (
            schema["submitterPodTemplate"],
            item["spec"]["jobTemplate"]["spec"]["template"],
        )
    elif item["apiVersion"].startswith("ray.io/"):
        schema = schemas[f"{item['apiVersion']} {item['kind']}"]
    else:
        return
    for error in jsonschema.Draft4Validator(schema).iter_errors(item):
        yield f"{error.json_path}: {error.message}"


def main(folder: str, *manifests: str) -> int:
    schemas, failed = read_schemas(Path(folder)), False
    for path in manifests or sorted(Path(__file__).with_name("kuberay").glob("*.yaml")):
        items = yaml.safe_load_all(Path(path).read_text())
        found = [problem for item in items for problem in problems(item, schemas)]
        print(*(f"{path}: {line}" for line in found or ["no problem"]), sep="\n")
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
