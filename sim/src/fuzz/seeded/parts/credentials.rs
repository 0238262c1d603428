//! Credentials in the places where people have them. The library's own tests read this file too.

/// Lines that only look as if they held one.
pub const HARMLESS: &str = include_str!("harmless.txt");

/// Text as it is, among other lines, and inside JSON.
pub const WRAPPERS: [fn(&str) -> String; 3] = [
    str::to_owned,
    |text| format!("é first\r\n{text}\r\nlast é"),
    |text| serde_json::json!({ "out": format!("first\n{text}\nlast"), "n": 1 }).to_string(),
];

/// Tokens as their issuers make them. Each is a regular expression in which `#` is a letter or
/// digit, `@` may also be `_` or `-`, and `%` is a hexadecimal digit.
const TOKENS: &str = r"
AKIA[A-Z2-7]{16}
ASIA[A-Z2-7]{16}
AIzaSy@{33}
GOCSPX-@{28}
ya29\.a0@{160}
1//0@{100}
#{3}8Q~@{34}
dop_v1_%{64}
ghp_#{36}
gho_#{36}
ghs_#{36}
github_pat_11[A-Z0-9]{20}_#{59}
glpat-@{20}
glrt-@{20}
ATATT3xFfGF0@{170}=[0-9A-F]{8}
lin_api_#{40}
ntn_[0-9]{11}#{35}
figd_@{40}
pat#{14}\.%{64}
PMAK-%{24}-%{34}
npm_#{36}
pypi-AgEIcHlwaS5vcmc@{150}
rubygems_%{48}
dckr_pat_@{27}
sk-#{20}T3BlbkFJ#{20}
sk-proj-@{156}
sk-ant-api03-@{93}AA
sk-or-v1-%{64}
sk-%{32}
hf_[A-Za-z]{34}
gsk_#{52}
xai-#{80}
r8_#{37}
pplx-#{48}
lsv2_pt_%{32}_%{10}
sk_live_#{24}
rk_live_#{99}
whsec_#{32}
sq0atp-@{22}
shpat_%{32}
xoxb-[0-9]{12}-[0-9]{13}-#{24}
xoxp-[0-9]{12}-[0-9]{12}-[0-9]{13}-%{32}
xapp-1-A[A-Z0-9]{10}-[0-9]{13}-%{64}
MT#{24}\.@{6}\.@{38}
[0-9]{10}:AA@{33}
SK%{32}
SG\.@{22}\.@{43}
key-%{32}
%{32}-us[1-9]
hvs\.@{90}
#{14}\.atlasv1\.#{67}
dp\.st\.prd\.#{43}
AGE-SECRET-KEY-1[0-9A-Z]{58}
dapi%{32}
sbp_%{40}
glsa_#{32}_%{8}
eyJ@{33}\.eyJ@{80}\.@{43}
-----BEGIN RSA PRIVATE KEY-----\n([A-Za-z0-9+/]{64}\n){5}#{22}==\n-----END RSA PRIVATE KEY-----
-----BEGIN PGP PRIVATE KEY BLOCK-----\r\nVersion: 2\r\n\r\n(#{64}\r\n){3}=#{4}\r\n-----END PGP PRIVATE KEY BLOCK-----
-----BEGIN OPENSSH PRIVATE KEY-----\n(#{70}\n){2}#{30}";

/// Where a password stands.
const PASSWORD_PLACES: &str = r#"
DB_PASSWORD=§
export PGPASSWORD='§'
SMTP_PASS="§"
  - MYSQL_PWD=§
{"user":"ann","password":"§"}
{ "Password" : "§" }
{'passwd': '§'}
  password: §
  adminPassword: "§"
password = §
spring.datasource.password=§
Server=db;User Id=sa;Password=§;Encrypt=true
Driver={SQL};UID=sa;PWD=§;
host=db user=app password=§ dbname=shop
jdbc:mysql://db/shop?user=app&password=§&ssl=true
postgres://app:§@db:5432/shop
mongodb+srv://app:§@cluster0.example.net
redis://:§@cache:6379
<password>§</password>
<add key="Password" value="§" />
{"name":"DB_PASSWORD","value":"§"}
connect(user="app", password="§")
mysql --password=§ shop
curl -s -u admin:§ https://example.com
machine example.com login ann password §
CREATE USER app WITH PASSWORD '§';
CREATE USER app IDENTIFIED BY '§';"#;

const PASSWORDS: &str = r"
#{16}
[A-Za-z]{3}[!*^]#{4}[0-9][!*^+]#{5}
(Summer|Tr0ub4dor|hunter|Welcome)[0-9]{2,4}!?
(amber|otter|violin)-(canyon|mango|rocket)-(lantern|pebble)";

/// Where a key of no particular form stands.
const KEY_PLACES: &str = r#"
API_KEY=§
SECRET_KEY_BASE=§
GH_PAT=§
STRIPE_KEY=§
Api_Token = §
aws_secret_access_key   =   §
ENV NPM_TOKEN §
{"client_secret": "§"}
{"accessToken":"§","expiresIn":3600}
{"token": "§"}
{"auths":{"example.com":{"auth":"§"}}}
  client-key-data: §
:api_key => '§'
const apiKey = "§";
const API_KEY: &str = "§";
os.environ["SERVICE_TOKEN"] = "§"
headers.put("X-API-Key", "§");
X-API-Key: §
PRIVATE-TOKEN: §
Authorization: Bearer §
authorization: bearer  §
AUTHORIZATION: Basic §
{"Authorization":"Token §"}
Cookie: theme=dark; session=§; lang=en
Set-Cookie: sid=§; Path=/
API key: §
requirepass §
//registry.example.com/:_authToken=§
AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net
https://example.com/v1?key=§&q=1
https://example.com/cb#access_token=§&state=1
https://shop.blob.core.windows.net/a?sv=2024-11-04&sig=§
deploy --api-key=§ --force
deploy --token § --force
["deploy", "--api-key", "§"]"#;

const KEYS: &str = r"
%{32}
#{40}
[A-Za-z0-9+/]{43}=
%{8}-%{4}-4%{3}-a%{3}-%{12}";

/// Other places, each with what stands there.
const OTHERS: [(&str, &str); 6] = [
    ("password: |\n  §", "#{24}"),
    ("user.setPassword(\"§\")", "#{14}"),
    ("export DB_PASSWORD=\"§\"", "#{8} #{8}"),
    ("https://hooks.slack.com/services/§", "T[A-Z0-9]{10}/B[A-Z0-9]{10}/#{24}"),
    ("https://discord.com/api/webhooks/§", "[0-9]{19}/@{68}"),
    ("git clone https://§@example.com/shop.git", "%{40}"),
];

/// A place, with `§` for the secret, and the forms that the secret takes there.
pub struct Shape {
    pub place: &'static str,
    pub forms: Vec<&'static str>,
}

pub fn known() -> Vec<Shape> {
    let lines = |table: &'static str| table.lines().skip(1);
    let each = |places, forms| {
        lines(places).map(move |place| Shape { place, forms: lines(forms).collect() })
    };
    let tokens = lines(TOKENS).map(|form| ("§", form));
    let named = each(PASSWORD_PLACES, PASSWORDS).chain(each(KEY_PLACES, KEYS));
    tokens.chain(OTHERS).map(Shape::of).chain(named).collect()
}

impl Shape {
    pub fn of((place, form): (&'static str, &'static str)) -> Self {
        Self { place, forms: vec![form] }
    }
}

/// `outline` with a character for each `#`, `@` and `%`. These are drawn evenly, as a class of a
/// regular expression is not. `draw` gives a number below its argument.
pub fn filled(outline: &str, mut draw: impl FnMut(usize) -> usize) -> String {
    const ALPHABET: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-";
    let mut among = |first: usize| char::from(ALPHABET[draw(first)]);
    let fill = |sign| match sign {
        '%' => among(16),
        '#' => among(62),
        '@' => among(64),
        _ => sign,
    };
    outline.chars().map(fill).collect()
}
