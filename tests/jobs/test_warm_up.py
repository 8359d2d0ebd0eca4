import subprocess
import sys

PROGRAM = """
from contamination.ngrams.hash_table import _verify_candidates
from corpus.extraction.fast.segmentation import _scan_xml
from dedup.minhash import _compute_minimums
from filters.quality.features import _compute_margins
from jobs import warm_up

warm_up._warm_up_text_stages()
kernels = [_verify_candidates, _compute_margins, _compute_minimums, _scan_xml]
print([bool(kernel.signatures) for kernel in kernels])
warm_up._warm_up_extraction()
print(bool(_scan_xml.signatures))
"""


def test_the_two_processes_call_the_kernels_of_different_stages():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.splitlines() == ["[True, True, True, False]", "True"]


def test_the_module_runs_without_output():
    process = subprocess.run([sys.executable, "-m", "jobs.warm_up"], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
