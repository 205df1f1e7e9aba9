use arrayfs::config::Config;
use arrayfs::{Error, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Cli, Outcome, print};

/// Print shell completions, the man page, or the config's JSON Schema
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  arrayfs generate completions bash > ~/.local/share/bash-completion/completions/arrayfs
  arrayfs generate man > ~/.local/share/man/man1/arrayfs.1
  arrayfs generate schema > arrayfs.schema.json")]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Completions for a shell
    Completions { shell: clap_complete::Shell },
    /// The man page, in roff
    Man,
    /// A JSON Schema of config.toml, for editors
    Schema,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (mut command, mut text) = (Cli::command().disable_help_subcommand(true), Vec::new());
        match self.what {
            What::Completions { shell } => clap_complete::generate(shell, &mut command, "arrayfs", &mut text),
            What::Schema => {
                serde_json::to_writer_pretty(&mut text, &schemars::schema_for!(Config)).map_err(Error::new)?
            }
            What::Man => text = man_page(command)?.into(),
        }
        print(|out| Ok(out.write_all(&text)?))
    }
}

/// One page for everything. The stock one refers to a page for each command.
fn man_page(command: Command) -> Result<String> {
    let mut command = command.disable_help_flag(true);
    command.build();
    let (overview, mut head) = (Man::new(command.clone()), Vec::new());
    overview.render_title(&mut head)?;
    overview.render_name_section(&mut head)?;
    let mut page = String::from_utf8_lossy(&head).into_owned() + &section("SYNOPSIS", &command)?;
    for subcommand in command.get_subcommands() {
        page += &section(&subcommand.get_name().to_uppercase(), subcommand)?;
    }
    Ok(page)
}

fn section(heading: &str, command: &Command) -> Result<String> {
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let mut head = Roff::new();
    head.control("SH", [heading]).text([bold(usage)]).control("PP", []);
    head.text(Vec::from_iter(command.get_about().map(|about| roman(format!("{about}.")))));
    for subcommand in command.get_subcommands() {
        head.control("TP", []).text([bold(subcommand.get_name())]);
        head.text(Vec::from_iter(subcommand.get_about().map(|about| roman(about.to_string()))));
    }

    let mut options = Vec::new();
    Man::new(command.clone()).render_options_section(&mut options)?;
    let options = String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "");

    let mut examples = Roff::new();
    if let Some(text) = command.get_after_help() {
        examples.control("PP", []).control("nf", []).text([roman(text.to_string())]).control("fi", []);
    }
    Ok(head.render() + &options + &examples.render())
}
