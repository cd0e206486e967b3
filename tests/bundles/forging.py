"""What an operator can do with its own keys: write any history, and sign it."""

import json
from copy import deepcopy

from pinfold.audit import records
from pinfold.audit.bundle import write_bundle
from pinfold.audit.checkpoints import Checkpoint, origin_of
from pinfold.audit.tree import CompactRange, receipt_leaf
from pinfold.model.receipt import Receipt


def load(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def save(file, lines):
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def index_of(lines, kind, agent=None):
    return next(i for i, line in enumerate(lines) if line.get("kind") == kind and agent in (None, line.get("agent")))


def rewritten(core, lines, file):
    """A bundle of these receipts, with every id, signature, position and hash of the log's made right."""
    tree, ids, body, log = CompactRange(), {}, [lines[1]], core.log
    for line in deepcopy(lines):
        if line["type"] == records.REQUEST:
            body.append(line)
        elif line["type"] == records.RECEIPT:
            fields = records.receipt_json(line) | {"causes": [ids.get(cause, cause) for cause in line["causes"]]}
            del fields["signature"]
            ids[line["id"]], text = log.sign_json(Receipt, **fields)
            body.append(records.receipt_record(tree.size, ids[line["id"]], json.loads(text)))
            tree.append(receipt_leaf(json.loads(text)))
    note = Checkpoint(origin_of(core.id), tree.size, tree.root).sign(log.key)
    write_bundle(file, None, [*body, records.checkpoint_record(str(note))], log, core.gate.now())
    return file
