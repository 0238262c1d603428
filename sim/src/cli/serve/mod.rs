//! `samploop serve`

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("serve is not built yet")
}
