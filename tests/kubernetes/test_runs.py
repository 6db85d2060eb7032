def test_a_sweep_runs_in_pods_and_leaves_nothing(kube):
    kube.grid.write(
        "t.py", "import sys; print('got', sys.argv[1]); open('out', 'w').write(sys.argv[1])"
    )
    run = kube.grid.run("--cpus", "0.2", "t.py", "[a, b]")
    assert [one["state"] for one in run["experiments"]] == ["succeeded"] * 2, run
    assert "got b" in kube.grid.logs(f"{run['name']}-exp1")
    kube.wait_until_empty()
