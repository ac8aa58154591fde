from benchmarks import demo


def test_the_demo_shows_the_model_and_that_both_versions_agree(capsys):
    assert demo.main(n=50) == 0
    output = capsys.readouterr().out
    assert all(part in output for part in ("-> a[i, k]", "RAW", "agree bit for bit", "Speed-up"))
