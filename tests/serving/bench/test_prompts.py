from specwatch.serving.bench.plan import mixed_prompts


def test_the_built_in_set_has_three_workloads():
    assert {prompt.workload for prompt in mixed_prompts([], seed=0)} == {"chat", "code", "math"}


def test_a_large_file_hides_no_small_one(tmp_path):
    files = [tmp_path / "large.txt", tmp_path / "small.txt"]
    for file, count in zip(files, (1000, 2), strict=True):
        file.write_text("\n".join(map(str, range(count))))
    workloads = [prompt.workload for prompt in mixed_prompts(files, seed=0)]
    assert workloads == ["large", "small"] * 2 + ["large"] * 998
