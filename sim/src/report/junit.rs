//! JUnit XML, for CI.

use quick_junit::{Report, TestCase, TestCaseStatus, TestSuite};

use crate::text::Plain;

/// `kind` and `message` say why it did not pass, and `details` may have lines and colours.
pub(crate) fn case(
    name: &str,
    mut status: TestCaseStatus,
    [kind, message, details]: [&str; 3],
) -> TestCase {
    let details = anstream::adapter::strip_str(details).to_string();
    status.set_type(Plain(kind).to_string()).set_message(Plain(message).to_string());
    status.set_description(details);
    TestCase::new(Plain(name).to_string(), status)
}

/// One suite, named for its command.
pub(crate) fn document(
    command: &str,
    time: Option<std::time::Duration>,
    cases: impl IntoIterator<Item = TestCase>,
) -> anyhow::Result<String> {
    let mut suite = TestSuite::new(command);
    suite.time = time;
    for mut case in cases {
        case.set_classname(command);
        suite.add_test_case(case);
    }
    Ok(Report::new("samploop").add_test_suite(suite).to_string()?)
}

/// The case of a command that could not do its job.
pub(crate) fn not_done(cause: &str) -> TestCase {
    let status = TestCaseStatus::non_success(quick_junit::NonSuccessKind::Error);
    case("search", status, ["not-done", cause, cause])
}
