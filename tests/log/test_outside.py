"""Others' vectors and another implementation agree with our tree, notes and proofs."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.audit.checkpoints import ProofFile
from pinfold.audit.notes import encode
from pinfold.audit.proofs import is_consistent, is_included
from pinfold.model.canonical import canonical, canonical_and_writer
from pinfold.swarm import logged
from tests.gate.rig import on_sqlite

VECTORS = Path(__file__).parents[3] / "shared" / "vectors"
DEBIAN_GO_PATH = Path("/usr/share/gocode")
with_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="the public vectors are not beside the repository")


def disagreements(folder, accepts):
    top = VECTORS / "merkle" / "testdata" / folder
    cases = {str(file.relative_to(top)): json.loads(file.read_bytes()) for file in top.rglob("*.json")}
    assert len(cases) == 98
    return [name for name, case in cases.items() if accepts(case, [*map(raw, case["proof"] or ())]) == case["wantErr"]]


def raw(text):
    return base64.b64decode(text or "")


@with_vectors
def test_the_inclusion_vectors():
    def accepts(case, proof):
        return is_included(raw(case["leafHash"]), case["leafIdx"], case["treeSize"], raw(case["root"]), proof)

    assert disagreements("inclusion", accepts) == []


@with_vectors
def test_the_consistency_vectors_but_for_one_whose_roots_are_no_hashes():
    def accepts(case, proof):
        return is_consistent(case["size1"], raw(case["root1"]), case["size2"], raw(case["root2"]), proof)

    assert disagreements("consistency", accepts) == ["additional/sizes-are-equal-one-and-proof-is-empty.json"]


@with_vectors
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_canonical_json_vectors(name):
    typed = json.loads((VECTORS / "jcs" / "testdata" / "input" / f"{name}.json").read_bytes())
    assert canonical(typed) == (VECTORS / "jcs" / "testdata" / "output" / f"{name}.json").read_bytes()


awkward_text = st.text(st.sampled_from("e.,:[]1-\uffff\U0001f600\U0010ffff"), max_size=4)
any_json = st.recursive(
    st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53) + 1, 2**53 - 1) | awkward_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(any_json)
def test_canonical_json_is_the_reference_librarys(value):
    assert canonical(value) == rfc8785.dumps(value)
    assert canonical_and_writer({"part": value})[1](value) == rfc8785.dumps(value)


@pytest.fixture
def sumdb(tmp_path):
    if not (shutil.which("go") and (DEBIAN_GO_PATH / "src/golang.org/x/mod/sumdb").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install golang-go and golang-golang-x-mod-dev")
    offline = {"GO111MODULE": "off", "GOPATH": str(DEBIAN_GO_PATH), "GOFLAGS": "", "CGO_ENABLED": "0"}
    program, source = tmp_path / "sumdb", Path(__file__).with_name("sumdb") / "main.go"
    subprocess.run(["go", "build", "-o", program, source], env=os.environ | offline, check=True)
    return lambda given: subprocess.run([program], input=json.dumps(given), capture_output=True, text=True)


@on_sqlite
def test_go_accepts_our_notes_and_proofs_and_no_altered_ones(rig, sumdb):
    checkpoints = []
    while len(rig.receipts()) < 34:
        rig.send(tags=["größe <&> 🐑"])
        checkpoints.append(rig.swarm.checkpoint())
    receipts = rig.receipts()
    pairs = [(position, size) for size in range(1, len(receipts) + 1) for position in range(size)]

    def proof(of, size, hashes):
        return {"Of": of, "Size": size, "Hashes": [*map(encode, hashes)]}

    file = ProofFile.parse(rig.swarm.proof(receipts[9].id))
    given = {
        "Key": rig.swarm.verifier_key(),
        "Entries": [canonical(receipt.to_json()).decode() for receipt in receipts],
        "Checkpoints": [*checkpoints, str(file.note)],
        "Inclusion": [proof(at, size, logged.inclusion(rig.core, at, size)) for at, size in pairs],
        "Consistency": [proof(at + 1, size, logged.consistency(rig.core, at + 1, size)) for at, size in pairs],
    }
    given["Inclusion"].append(proof(file.index, len(receipts), file.hashes))

    done = sumdb(given)

    assert (done.stderr, done.stdout) == ("", f"{len(checkpoints) + 1} {len(pairs) + 1} {len(pairs)}\n")
    for altered, complaint in [
        ({"Entries": given["Entries"][::-1]}, "another root"),
        ({"Checkpoints": [checkpoints[0].replace("\n", "\n1", 1)]}, "invalid signature"),
        ({"Inclusion": [proof(8, len(receipts), file.hashes)]}, "invalid transparency proof"),
        ({"Consistency": [proof(5, 20, logged.consistency(rig.core, 7, 20))]}, "invalid transparency proof"),
    ]:
        assert complaint in sumdb(given | altered).stderr
