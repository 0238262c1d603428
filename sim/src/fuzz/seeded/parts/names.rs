//! Names that are put together from words, in every spelling, for `is_secret_name`.

use samploop::policy::is_secret_name;

use crate::{
    engine::choice::Choices,
    fuzz::{Verdict, violation::ensure},
};

/// Whether a name is that of a secret, and the words that each of its parts may be.
const NAMES: [(bool, &[&str]); 9] = [
    (true, &["db smtp", "password passwd passphrase pwd pass pw passcode secret token key"]),
    (true, &["gh proxy_side", "authorization auth bearer cookie credential credentials creds pat"]),
    (true, &["pgpassword apikey apitoken authtoken secretaccesskey requirepass sshpass pass"]),
    (
        true,
        &[
            "access admin aes api application auth bearer bot consumer crypto decryption deploy enc \
             encryption hmac jwt licence license master oauth personal priv private refresh secret \
             security shared signing subscription webhook",
            "key token",
            "acme",
        ],
    ),
    (
        true,
        &[
            "gh_token some_key",
            "2 b base confirm confirmation data dev development hex live new old plain primary prod \
             production raw secondary staging str string test v value",
        ],
    ),
    (
        false,
        &[
            "db_password api_key",
            "age algorithm arn at chars checksum cmd command count days digest dir enabled endpoint \
             env error expiration expires expiry field file fingerprint format hash header helper \
             hint host id ids index label last len length limit location manager max method min mode \
             name names param path pattern policy prefix prompt provider ref regex region required \
             reset sha size source store time timeout ttl type uri url uuid var version",
        ],
    ),
    (
        false,
        &[
            "bos cache cancel cancellation change continuation cursor dedup delta eos foreign gpg \
             hash idempotency issue lookup next object pad page pagination paging partition prev \
             previous primary progress project pub public publishable range request resume routing \
             row site sort start sync unique unk",
            "key token",
        ],
    ),
    (
        false,
        &[
            "allow ask boarding change enter first forgot has hide is last multi no one proxy render \
             require second show single use",
            "pass password secret",
        ],
    ),
    (false, &["path monkey max_tokens client_token session_key_acme gh_token_acme author passage"]),
];

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let (is_secret, parts) = NAMES[choices.vary("kind of name", NAMES.len())];
    let (first, spelling) = (choices.vary("word", 256), choices.vary("spelling", 4));
    for number in first..first + 8 {
        let words = parts.iter().flat_map(|part| {
            let words: Vec<_> = part.split(' ').collect();
            words[number % words.len()].split('_')
        });
        let name: String = match spelling {
            0 => words.collect::<Vec<_>>().join("_"),
            1 => words.collect::<Vec<_>>().join("_").to_uppercase(),
            2 => words.fold("-".into(), |name, word| name + "-" + word),
            _ => words.map(|word| word[..1].to_uppercase() + &word[1..]).collect(),
        };
        ensure!(is_secret_name(&name) == is_secret, "misredacted": "name", "{name} is misjudged");
    }
    ensure!(!is_secret_name("PWD"), "misredacted": "name", "the working directory is a secret");
    Ok(())
}
