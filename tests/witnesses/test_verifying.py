import signal


def test_verify_needs_a_quorum_over_every_receipt_that_it_shows(cli, spawn, tmp_path):
    cli("init", "--bare")
    key = cli("key").out.strip()
    process = spawn("witness", key, "--port", 0, "--json", env={"PINFOLD_HOME": tmp_path / "w"})
    witness = process.ready()
    cli("witnesses", "add", witness["url"], witness["key"])
    cli("agent", "add", "alice")
    check = "verify", "log.jsonl", "--key", key, "--witness", witness["key"]
    cli("export", "log.jsonl")
    assert cli(*check, "--json").json["witnessed_size"] == 1
    assert cli("verify", "--witness", witness["key"], "--json").json["witnesses"] == [witness["id"]]
    assert "quorum of 2" in cli(*check, "--quorum", 2, code=1).err
    process.stop(signal.SIGTERM)
    cli("agent", "add", "bob")
    cli("export", "log.jsonl")
    assert "cosigned only 1" in cli(*check, code=1).err
    cli("export", "log.jsonl", "--agent", "alice")
    assert "The first 1 are cosigned" in cli(*check).out
