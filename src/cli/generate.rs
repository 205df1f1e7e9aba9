use arrayfs::Error;
use arrayfs::config::Config;
use clap::CommandFactory;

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
            What::Man => {
                // One page for everything, so each command's options follow the overview.
                command.build();
                clap_mangen::Man::new(command.clone()).render(&mut text)?;
                for subcommand in command.get_subcommands() {
                    let (page, mut section) = (clap_mangen::Man::new(subcommand.clone()), Vec::new());
                    page.render_synopsis_section(&mut section)?;
                    page.render_options_section(&mut section)?;
                    let heading = format!(".SH \"ARRAYFS {}\"", subcommand.get_name().to_uppercase());
                    text.extend(
                        String::from_utf8_lossy(&section)
                            .replace(".SH OPTIONS", ".PP")
                            .replace(".SH SYNOPSIS", &heading)
                            .bytes(),
                    );
                }
            }
        }
        print(|out| Ok(out.write_all(&text)?))
    }
}
