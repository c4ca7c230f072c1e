import sys

from tests.programs import ROOT, run


def test_a_compiled_mmcv_is_not_shadowed(here):
    (here / "_ext.py").write_text("compiled = True")
    code = (
        "import mmcv; mmcv.__path__.append('.'); import iodpipe.detectors.mmdet_compat;"
        "from mmcv import _ext; print(_ext.compiled)"
    )
    assert (
        run([sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r}); {code}"]).stdout == "True\n"
    )
