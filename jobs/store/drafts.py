"""A finished run keeps its results, and the settings that made them, until new ones are whole.

A command that would change them works on a draft: a view of the folder, whose own versions of
those files lie in a hidden subfolder. Code that is given a draft treats it as any unfinished run.
Scores, and the samples that a run adds, go to the folder itself, since old results ignore them.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import InputError, ManyvoteError
from .find import MANIFEST_FILE
from .index import read_index
from .manifest import SUMMARY_FILE, read_manifest
from .storage.folder import DRAFTED, RUN_DRAFT, VOTE_DRAFT, Folder

EARLIER_RESULTS = "The folder still holds the results and the settings of the run before."
_OWN_RESULTS = set(DRAFTED[VOTE_DRAFT]) - {MANIFEST_FILE}


def latest_state(folder: Folder) -> Folder:
    """Return the draft of a later run that has not finished, if there is one; else the folder."""
    draft = folder.as_draft(RUN_DRAFT)
    return draft if draft.exists(MANIFEST_FILE) and folder.exists(SUMMARY_FILE) else folder


@contextmanager
def drafting(folder: Folder, kind: str) -> Iterator[Folder]:
    """Yield a draft of the folder, or the folder itself if it has no results to lose.

    The caller must hold the folder's claim. A run's draft outlasts a failure, since it says which
    questions the new samples answer.
    """
    if folder.draft:
        yield folder
        return
    if not (folder.exists(SUMMARY_FILE) and (samples := folder.files("samples"))):
        _discard(folder, *DRAFTED)
        yield folder
        return
    draft, resumes = folder.as_draft(kind), latest_state(folder).draft == kind
    if not resumes:
        _discard(folder, kind)
    if kind == RUN_DRAFT and not resumes:
        for name in _files(folder, kind):  # the manifest is last, so a draft that has it is whole
            if name.partition("/")[0] not in _OWN_RESULTS:
                draft.copy_from(folder, name, name)
    try:
        yield draft
    except BaseException as error:
        with suppress(ManyvoteError):
            refused = isinstance(error, InputError) and folder.files("samples") == samples
            if kind != RUN_DRAFT or (refused and not resumes):
                _discard(folder, kind)
        raise


def publish(draft: Folder) -> None:
    """Move a finished draft's files into place. `draft` is the folder itself from then on."""
    if not (kind := draft.draft):
        return
    folder = draft.as_draft(None)
    new, old = _files(draft, kind), _files(folder, kind)
    draft.draft = None
    for name in (SUMMARY_FILE, *set(old) - set(new)):
        folder.delete(name)
    for name in new:  # the summary is last
        folder.move(f"{kind}/{name}", name)
    needed = {RUN_DRAFT} if kind == VOTE_DRAFT and _has_later_questions(folder) else set()
    _discard(folder, *DRAFTED.keys() - needed)


def _has_later_questions(folder: Folder) -> bool:
    """Whether an unfinished run has drawn samples for questions that only its draft holds."""
    if not latest_state(folder).draft:
        return False
    return bool((read_index(folder).sampled_rows() >= read_manifest(folder).questions).any())


def _files(folder: Folder, kind: str) -> list[str]:
    """List the files that a draft of this kind replaces."""
    names = []
    for entry in DRAFTED[kind]:
        if "." not in entry:
            names += folder.files(entry)
        elif folder.exists(entry):
            names.append(entry)
    return names


def _discard(folder: Folder, *kinds: str) -> None:
    for kind in set(kinds) & set(folder.names()):
        draft = folder.as_draft(kind)
        for name in reversed(_files(draft, kind)):
            draft.delete(name)
        if folder.is_local:
            shutil.rmtree(folder.path(kind), ignore_errors=True)
