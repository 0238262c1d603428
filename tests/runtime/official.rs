//! The specification's own examples, read from the folder that `SAMPLOOP_SPEC` names.

use std::{fs, path::PathBuf};

use samploop::{
    admit,
    gate::{Gate, Limits},
    protocol::{Document, Peer, SAMPLING_METHOD},
};

use crate::fixture::STATELESS;

#[test]
#[ignore = "needs SAMPLOOP_SPEC"]
fn the_official_requests_are_admitted() {
    let spec = PathBuf::from(std::env::var_os("SAMPLOOP_SPEC").expect("SAMPLOOP_SPEC is set"));
    for kind in ["CreateMessageRequest", "CreateMessageRequestParams", "InputRequiredResult"] {
        let mut admitted = 0;
        for file in fs::read_dir(spec.join("2026-07-28/examples").join(kind)).unwrap() {
            let path = file.unwrap().path();
            let text = fs::read_to_string(&path).unwrap();
            let document = Document::parse(&text).unwrap();
            let root = document.root();
            let requests =
                root.get("inputRequests").members().map(|(_, request)| request).chain([root]);
            let sampling = requests.filter(|request| request.get("method").is(SAMPLING_METHOD));
            let bare = (kind == "CreateMessageRequestParams").then_some(root);
            for params in sampling.map(|request| request.get("params")).chain(bare) {
                assert_eq!(
                    admit::request(params, &Peer::with_tools(STATELESS).into()),
                    [],
                    "{path:?}"
                );
                Gate::new("example", Limits::default()).admit(params, STATELESS, 0).unwrap();
                admitted += 1;
            }
        }
        assert!(admitted > 0, "no example of {kind} holds a sampling request");
    }
}
