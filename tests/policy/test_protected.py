def test_a_writable_mount_in_tmp_is_not_scratch(serve, tmp_path):
    (data := tmp_path / "data").mkdir()
    mount = f'{{ source = "{data}", target = "/tmp/data", read_only = false }}'
    with serve(tmp_path / "gateway", config=f"[sandbox]\nmounts = [{mount}]") as gateway:

        def verdict(mode, path):
            return gateway.session(mode=mode).check("Bash", command=f"echo x > {path}")["verdict"]

        assert verdict("default", "/tmp/data/a") == "ask"
        assert verdict("plan", "/tmp/data/a") == "deny"
        assert verdict("plan", "/tmp/data2") == "allow"
