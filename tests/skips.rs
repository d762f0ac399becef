//! A skipped test shows, and fails a run that could have avoided it.

use crate::sandbox::{Sandbox, assert_mentions, repository, texts};

/// What `scripts/skips.sh` prints of the sandbox's list, as it ends with `status`.
fn summary(sandbox: &Sandbox, allowed: &[&str], status: i32) -> String {
    let output = sandbox.program(repository("scripts/skips.sh")).arg("skips").args(allowed).output().unwrap();
    texts(output, status, "skips.sh").0
}

#[test]
fn a_skip_shows_under_the_harness_and_fails_unless_its_kind_is_allowed() {
    let (sandbox, gpu_test) = (Sandbox::new(), "cases::a_result_may_have_more_than_2_to_the_31_elements");
    let mut tests = sandbox.program(std::env::current_exe().unwrap());
    tests.args(["targets::amd_layouts", gpu_test]).env("EINSMITH_TEST_SKIPS", sandbox.path("skips"));
    let output = tests.env_remove("EINSMITH_SHARED").env_remove("EINSMITH_TEST_DEVICE").output().unwrap();
    let shown = texts(output, 0, "tests that lack files or a GPU").1;
    assert_mentions(&shown, &["SKIPPED targets::amd_layouts::", &format!("SKIPPED {gpu_test}"), "counted as passed"]);
    assert_mentions(&summary(&sandbox, &[], 0), &[&format!("{gpu_test}: "), "amd_fragment_layouts.json"]);
    summary(&sandbox, &["machine", "files"], 0);
    assert_mentions(&summary(&sandbox, &["machine"], 1), &[&format!("{gpu_test}: "), "MUST RUN HERE: EINSMITH_SHARED"]);
}

#[test]
fn the_skips_of_pytest_join_the_list() {
    let sandbox = Sandbox::new();
    sandbox.write("conftest.py", std::fs::read(repository("bindings/python/conftest.py")).unwrap());
    sandbox.write("test_module.py", "import pytest\npytest.importorskip('no_such_module')\n");
    sandbox.write("test_function.py", "import pytest\ndef test_it(): pytest.skip('there is no GPU')\n");
    sandbox.shell("EINSMITH_TEST_SKIPS=skips python3 -m pytest");
    let lines = ["skipped: 2", "test_function.py::test_it: there is no GPU", "test_module.py MUST RUN HERE"];
    assert_mentions(&summary(&sandbox, &["machine"], 1), &lines);
}
