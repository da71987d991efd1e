"""Hub data sets and `save_to_disk` folders: the only sources that pay for importing `datasets`."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, ManyvoteError
from ...naming import natural
from ..rows import Reading, Row
from .files import BATCH_ROWS, arrow_rows, local_rows

_CONFIG_COUNTS = {"lukaemon/bbh": 27}
"""How many configurations a preset's data set has, for a cache that was copied without its card."""
_FILES_BEHIND_A_SCRIPT = {"livecodebench/code_generation_lite": "test*.jsonl"}
"""`datasets` runs no loading script. These data sets' scripts only read these files."""


def saved_rows(path: str, reading: Reading) -> Iterator[Row]:
    with _datasets(path, reading) as datasets:
        saved = datasets.load_from_disk(path)
        if isinstance(saved, datasets.DatasetDict):
            saved = saved[reading.choose_split(list(saved), path)]
    return _rows(saved, path, reading)


def hub_rows(name: str, reading: Reading) -> Iterator[Row]:
    """Return the rows of a data set on the hub, or of a folder that is laid out as one."""
    if name in _FILES_BEHIND_A_SCRIPT:
        return local_rows({path: path for path in _downloaded(name, reading)}, reading)
    config = reading.spec.config
    if config == "all":
        with _datasets(name, reading) as datasets:
            configs = datasets.get_dataset_config_names(name, revision=reading.spec.revision)
            # Without the hub, `datasets` answers "default" for any data set.
            if configs == ["default"] and not os.path.isdir(name):
                configs = _cached_configs(name, datasets, reading) or configs
        if config not in configs:
            return (
                replace(row, values={"config": each, **row.values})
                for each in configs
                for row in _config_rows(name, each, reading)
            )
    return _config_rows(name, config, reading)


def _downloaded(name: str, reading: Reading) -> list[str]:
    from huggingface_hub import snapshot_download

    pattern, key = _FILES_BEHIND_A_SCRIPT[name], reading.key
    if reading.spec.config:
        raise InputError(
            f"{name} is read whole, from its files. Leave out {key}.config, and choose its rows "
            f"with {key}.filter."
        )
    with _datasets(name, reading):
        folder = snapshot_download(
            name, repo_type="dataset", revision=reading.spec.revision, allow_patterns=pattern
        )
    paths = glob.glob(os.path.join(glob.escape(folder), pattern))
    return sorted(paths, key=lambda path: natural(path.removesuffix(".jsonl")))


def _cached_configs(name: str, datasets: Any, reading: Reading) -> list[str]:
    """Return the configurations in the cache. Refuse a set of them that may be incomplete."""
    owner, slash, title = name.rpartition("/")
    folder = f"{owner}{slash}{datasets.naming.camelcase_to_snakecase(title)}".replace("/", "___")
    infos = Path(datasets.config.HF_DATASETS_CACHE, folder).glob("*/*/*/dataset_info.json")
    cached = sorted({info.parts[-4] for info in infos})
    if not cached or "all" in cached or cached == ["default"]:
        return cached
    declared = _declared_configs(name, reading.spec.revision)
    if declared and {*declared} <= {*cached}:
        return declared  # in the order that the hub gives
    if not declared and len(cached) == _CONFIG_COUNTS.get(name):
        return cached
    total = len(declared) or _CONFIG_COUNTS.get(name)
    share = f"{len(cached)} of its {total}" if total else "perhaps only some of its"
    raise InputError(
        f"The hub cannot be reached, and the cache of {name} has {share} configurations: "
        f"{', '.join(cached[:60])}. Set {reading.key}.config to one of them, or run `manyvote "
        "check` on this job once where the hub can be reached, which fills the cache."
    )


def _declared_configs(name: str, revision: str | None) -> list[str]:
    """Return the configurations that the data set's card lists, if the cache has the card."""
    from huggingface_hub import constants, metadata_load

    # `datasets` fetches the card by its commit, so the cache may not know the branch.
    snapshots = Path(constants.HF_HUB_CACHE, f"datasets--{name.replace('/', '--')}", "snapshots")
    cards = [*snapshots.glob(f"{revision}/README.md")] or [*snapshots.glob("*/README.md")]
    card = metadata_load(max(cards, key=os.path.getmtime)) if cards else None
    return [config["config_name"] for config in (card or {}).get("configs", ())]


def _config_rows(name: str, config: str | None, reading: Reading) -> Iterator[Row]:
    spec = reading.spec
    with _datasets(name, reading) as datasets:
        builder = datasets.load_dataset_builder(name, config, revision=spec.revision)
        files = builder.config.data_files or {}
        splits = [str(split) for split in files or builder.info.splits or ()]
        is_expression = {"[", "+"} & set(spec.split or "")  # test[:100], train+test
        split = spec.split if is_expression else reading.choose_split(splits, name)
        # `datasets` would read 007 in a CSV file as 7, and NA as nothing.
        if builder.name == "csv" and split in files:
            copies = datasets.DownloadManager().download(list(files[split]))
            return local_rows(dict(zip(files[split], copies, strict=True)), reading)
        builder.download_and_prepare()
        return _rows(builder.as_dataset(split), name, reading)


def _rows(dataset: Any, name: str, reading: Reading) -> Iterator[Row]:
    schema = dataset.features.arrow_schema
    return arrow_rows(dataset.with_format("arrow").iter(BATCH_ROWS), name, reading, schema)


@contextmanager
def _datasets(name: str, reading: Reading) -> Iterator[Any]:
    """Yield the library with its progress bars off, and turn its many errors into one message."""
    import datasets

    key, had_bars = reading.key, datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield datasets
    except ManyvoteError:
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split("Example of usage")[0].split())[:900]
        if isinstance(error, ValueError) and "config" in cause.lower():
            raise InputError(f"{name}: {cause} Set {key}.config to one of them.") from None
        if isinstance(error, datasets.exceptions.DatasetNotFoundError):
            raise InputError(
                f"{name} is neither a file nor a hub data set that you can open. Correct "
                f"{key}.source or {key}.revision; for a gated data set, run `hf auth login`."
            ) from None
        if is_out_of_reach := _is_outage(error):
            cause = "no file has that name, and the hub cannot be reached"
        # Status 1 is retried, which helps with an outage and not with HF_HUB_OFFLINE.
        may_pass = is_out_of_reach and not datasets.config.HF_HUB_OFFLINE
        raise (ManyvoteError if may_pass else InputError)(
            f"Cannot load the data set {name}: {cause.rstrip('.')}. Check {key}.source and the "
            f"network, or download its files and set {key}.source to them."
        ) from None
    finally:
        if had_bars:
            datasets.enable_progress_bars()


def _is_outage(error: BaseException) -> bool:
    """Whether the hub was out of reach. `datasets` wraps some errors, and only names others."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return bool(status in (408, 429) or status >= 500)
    # By name, as the hub's client has moved from httpx to a fork of it.
    is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    if is_transport or isinstance(error, ConnectionError | TimeoutError):
        return True
    if "LocalEntryNotFoundError" in f"{type(error).__name__} {error}":
        return True
    return error.__cause__ is not None and _is_outage(error.__cause__)


def hub_version(name: str, reading: Reading) -> str | None:
    """Return the folder of a data set's cached copy, which is named after its commit."""
    spec = reading.spec
    if name in _FILES_BEHIND_A_SCRIPT:
        return " ".join(_downloaded(name, reading))
    if spec.config == "all":
        return None
    with _datasets(name, reading) as datasets:
        return str(
            datasets.load_dataset_builder(name, spec.config, revision=spec.revision).cache_dir
        )
