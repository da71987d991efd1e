"""The pod that every object here runs: manyvote's image, its job, shared memory and storage."""

import base64
import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

JOB_FOLDER = "/etc/manyvote"
Object = dict[str, Any]


@dataclass(frozen=True)
class Site:
    """The image, secret and volume that manyvote uses on one Kubernetes cluster."""

    image: str
    secret: str
    volume_claim: str
    mount: str

    def is_shared(self, path: str) -> bool:
        return PurePosixPath(path).is_relative_to(self.mount)


def object_name(name: str) -> str:
    """Return a DNS label that fits a RayJob's 47 characters. Different names stay different."""
    label = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if label != name or len(label) > 38:
        label = f"{label[:31]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return re.sub("-+", "-", f"manyvote-{label}") if label != name else f"manyvote-{label}"


@dataclass(frozen=True)
class Pods:
    name: str
    site: Site
    files: dict[str, bytes]
    folders: list[str]
    """The local folders that the pods keep on the site's volume."""

    @property
    def _keys(self) -> dict[str, str]:
        """Each file's key in the ConfigMap, by path. A key cannot hold a slash."""
        return {
            path: path if re.fullmatch(r"\w+\.\w+", path, re.ASCII) else f"file-{number}"
            for number, path in enumerate(self.files)
        }

    def config_map(self) -> Object:
        content: Object = {}
        for path, key in self._keys.items():
            if key == path and self.files[path].isascii():
                content.setdefault("data", {})[key] = self.files[path].decode()
            else:
                encoded = base64.b64encode(self.files[path]).decode()
                content.setdefault("binaryData", {})[key] = encoded
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}, **content}

    def template(self, cpus: int, memory_gib: int, gpus: int = 0, **container: Any) -> Object:
        size: Object = {"cpu": cpus, "memory": f"{memory_gib}Gi"}
        # Ray's object store and NCCL live in /dev/shm, which is 64 MiB unless a volume replaces it.
        shared_memory = {"medium": "Memory", "sizeLimit": f"{max(1, memory_gib // 3)}Gi"}
        items = [{"key": key, "path": path} for path, key in self._keys.items()]
        volumes: list[Object] = [
            {"name": "job", "configMap": {"name": self.name, "items": items}},
            {"name": "shared-memory", "emptyDir": shared_memory},
        ]
        mounts: list[Object] = [
            {"name": "job", "mountPath": JOB_FOLDER, "readOnly": True},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
        ]
        if self.folders:
            volumes.append(
                {"name": "runs", "persistentVolumeClaim": {"claimName": self.site.volume_claim}}
            )
            mounts.append({"name": "runs", "mountPath": self.site.mount})
            mounts += [
                {"name": "runs", "mountPath": folder, "subPath": folder.lstrip("/")}
                for folder in self.folders
                if not self.site.is_shared(folder)
            ]
        pod: Object = {"restartPolicy": "Never"}
        if gpus:
            size["nvidia.com/gpu"] = gpus
            taint = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
            pod["tolerations"] = [taint]
        container["env"] = [{"name": "PYTHONPATH", "value": JOB_FOLDER}, *container.get("env", [])]
        container = {
            "name": "manyvote",
            "image": self.site.image,
            **container,
            "envFrom": [{"secretRef": {"name": self.site.secret, "optional": True}}],
            "resources": {"requests": size, "limits": size},
            "volumeMounts": mounts,
        }
        return {"spec": {**pod, "containers": [container], "volumes": volumes}}

    def worker(self, gpus: int, **container: Any) -> Object:
        return self.template(6 * max(gpus, 1), 48 * gpus or 16, gpus, **container)
