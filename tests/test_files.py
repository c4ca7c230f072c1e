import pytest

from iodpipe.messages.errors import UserError
from iodpipe.storage.files import atomic, new_folder, read_text, sole_writer


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(OSError, match="disk"), atomic(path) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_folder_appears_only_when_whole_and_is_never_replaced(tmp_path):
    with new_folder(out := tmp_path / "out") as draft:
        (draft / "a").touch()
        assert not out.exists()
    with pytest.raises(UserError, match="already exists"), new_folder(out):
        pass
    assert (out / "a").exists()


def test_the_next_writer_clears_a_killed_ones_draft(tmp_path):
    killed = atomic(tmp_path / "out")
    draft = killed.__enter__()
    with sole_writer(tmp_path / "out"):
        assert not draft.parent.exists()
    draft.parent.mkdir()  # For the generator's own clean-up.


def test_text_that_is_too_large_or_not_utf8_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text("né", encoding="utf-16")
    with pytest.raises(UserError, match="Save it as UTF-8"):
        read_text(path)
    with pytest.raises(UserError, match="over the limit"):
        read_text(path, limit=2)
