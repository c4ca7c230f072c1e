"""What an experiment's earlier runs mean for this one."""

from pathlib import Path

from iodpipe.storage import memo, working_folder
from iodpipe.storage.manifest import STORE, Manifest, earlier_manifests

_FIRST_GROUPED_VIEW = 4


class Past:
    def __init__(self, folder: Path) -> None:
        self._folder, manifests = folder, earlier_manifests(folder)
        self.models = {model for manifest in manifests for model in manifest.models}
        self.forced = sorted({revision for manifest in manifests for revision in manifest.forced})
        self.ungrouped = sorted({key for manifest in manifests for key in _ungrouped(manifest)})
        folders = {one for manifest in manifests for one in manifest.folders} - {working_folder.here()}
        self.others = sorted(filter(working_folder.is_in_use, folders))
        """The other working folders that have run it, and still use this store."""
        for moved in sorted(folders.difference(self.others)):
            memo.inherit(moved)
        shared = STORE.is_symlink() or STORE.parent.is_symlink()
        if not shared or not all(manifest.folders for manifest in manifests):
            memo.inherit(None)

    def conflicts(self, manifest: Manifest) -> list[str]:
        if not self.others or self.models <= manifest.models:
            return []
        return [
            f"{self._folder} holds models of the working folder {working_folder.shown(self.others[0])}, "
            "which this run would replace. Choose another `name`."
        ]


def _ungrouped(manifest: Manifest) -> list[str]:
    if manifest.version >= _FIRST_GROUPED_VIEW:
        return manifest.ungrouped
    return [Path(artifact.path).parent.name for artifact in manifest.artifacts if artifact.stage == "ingest"]
