//! What a drive saves and shows, and replays against another command.

use std::os::unix::fs::PermissionsExt;

use crate::{Folder, SERVER};

const DRIVE: &str = "drive server --seeds 200 --jobs 1 --timeout 30s";

fn saved(folder: &Folder) -> String {
    let mut files = std::fs::read_dir(folder.0.path().join("failures")).unwrap();
    format!("failures/{}", files.next().unwrap().unwrap().file_name().display())
}

#[test]
fn no_secret_reaches_a_report_or_a_file_and_replay_asks_for_it() {
    let token = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
    let script =
        format!(r#"sh "$0" crash; echo "$DB_PASSWORD $GIVEN_SECRET $1 {token}" >&2; exit 3"#);
    let subject = ["env", "DB_PASSWORD=hunter22", "sh", "-c", &script, SERVER, "--api-key=sesame"];
    let folder = Folder::new();
    for format in ["text", "json", "junit"] {
        let mut drive = folder.command(&format!("{DRIVE} --format {format} --html page"), &subject);
        let ran = crate::Ran::from(drive.env("GIVEN_SECRET", "inherited").output().unwrap());
        assert_eq!(ran.status, Some(1), "{}", ran.stderr);
        for text in [ran.stdout, folder.read("page"), folder.read(&saved(&folder))] {
            assert!(text.contains("[redacted]"), "{text}");
            for secret in ["hunter22", "inherited", "sesame", &token] {
                assert!(!text.contains(secret), "{secret} in {text}");
            }
        }
    }
    let file = saved(&folder);
    assert_eq!(folder.0.path().join(&file).metadata().unwrap().permissions().mode() & 0o77, 0);

    folder.run(&format!("replay {file}"), &[]).gives_up("DB_PASSWORD=[redacted]");
    let again = folder.run(&format!("replay {file} --format json"), &subject);
    again.finds(&["crash"]);
    assert!(!again.stdout.contains("hunter22"));
    folder.run(&format!("replay {file} --format json"), &["sh", SERVER, "fixed"]).finds(&[]);
}
