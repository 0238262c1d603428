//! The inputs that nights of fuzzing have kept. They reach branches that no generator here does.

use include_dir::{Dir, include_dir};

use crate::{
    engine::choice::Choices,
    fuzz::{MACHINE, PARSERS, PROVIDER, STATE, TRANSCRIPT, Target},
};

static CORPUS: [(Target, Dir<'_>); 5] = [
    (TRANSCRIPT, include_dir!("$CARGO_MANIFEST_DIR/corpus/transcript")),
    (PROVIDER, include_dir!("$CARGO_MANIFEST_DIR/corpus/provider")),
    (PARSERS, include_dir!("$CARGO_MANIFEST_DIR/corpus/parsers")),
    (MACHINE, include_dir!("$CARGO_MANIFEST_DIR/corpus/machine")),
    (STATE, include_dir!("$CARGO_MANIFEST_DIR/corpus/state")),
];

pub(super) fn choose(choices: &mut Choices<'_>) -> (Target, &'static [u8]) {
    let (target, folder) = &CORPUS[choices.pick("target", &[5, 8, 4, 1, 1])];
    let file = folder.files().nth(choices.vary("file", folder.entries().len()));
    (*target, file.map_or(&[], |file| file.contents()))
}
