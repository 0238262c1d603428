//! Generates credentials of the shapes that the simulator knows.

use proptest::{
    prelude::Rng,
    strategy::{Strategy, ValueTree},
    string::string_regex,
    test_runner::TestRunner,
};

pub use crate::credentials::{Shape, known};

/// Nothing tells these from a digest, an option or a sentence. They count as misses.
const MISSED: [(&str, &str); 5] = [
    ("§", "%{40}"),
    ("ann,§,2024-01-01", "#{16}"),
    ("mysql -uroot -p§ shop", "#{16}"),
    ("db:5432:shop:app:§", "#{16}"),
    ("my password is §", "hunter[0-9]{2}"),
];

pub fn missed() -> Vec<Shape> {
    MISSED.map(Shape::of).into()
}

impl Shape {
    pub fn around(&self, secret: &str) -> String {
        self.place.replace('§', secret)
    }

    /// Secrets of each form in turn.
    pub fn secrets(&self, count: usize, runner: &mut TestRunner) -> Vec<String> {
        let each = count.div_ceil(self.forms.len());
        self.forms.iter().flat_map(|form| draw(form, each, runner)).collect()
    }
}

pub fn draw(form: &str, count: usize, runner: &mut TestRunner) -> Vec<String> {
    let strategy = string_regex(form).unwrap();
    let mut draw = || {
        let outline = strategy.new_tree(runner).unwrap().current();
        crate::credentials::filled(&outline, |count| runner.rng().next_u32() as usize % count)
    };
    (0..count).map(|_| draw()).collect()
}
