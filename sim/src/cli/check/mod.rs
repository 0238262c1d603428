//! `samploop check`

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: super::output::Output,
}

pub fn run(_: Args) -> anyhow::Result<super::Exit> {
    super::output::print("")?;
    anyhow::bail!("check is not built yet")
}
