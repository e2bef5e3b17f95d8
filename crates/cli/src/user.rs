//! `leat user`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use leat_client::{Profile, UserInfo};
use serde_json::json;

use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Format, Output, advise};
use crate::password::Password;
use crate::table::Column::Text;
use crate::table::{self, or_nothing};

#[derive(Args)]
pub struct Users {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Add a user
    #[command(after_help = "Example:\n  leat user create ann --groups '$ops,sales' --user admin")]
    Create {
        #[command(flatten)]
        user: Named,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's full name or groups, and keep what is not given
    Update {
        #[command(flatten)]
        user: Named,
        #[command(flatten)]
        details: Details,
    },
    /// Show the users
    List(Format),
    /// Show one user
    Info {
        #[command(flatten)]
        user: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Set your own password or, as an admin, anyone's; that ends the user's subscriptions
    Password {
        #[command(flatten)]
        user: Named,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Refuse a user's logins, and end its subscriptions
    Disable(Named),
    /// Accept a user's logins again
    Enable(Named),
    /// Remove a user; ACLs that name it stay
    Delete(Named),
}

#[derive(Args)]
struct Named {
    /// The name that the user logs in with
    name: String,
}

#[derive(Args)]
struct Details {
    /// For people to read
    #[arg(long, env = "LEAT_FULL_NAME", value_name = "TEXT")]
    full_name: Option<String>,

    /// All its roles in ACLs, or '' for none; $admins may do everything, and $ops manage groups and indexes
    #[arg(long, env = "LEAT_GROUPS", value_name = "GROUP,…", value_delimiter = ',')]
    groups: Option<Vec<String>>,
}

impl Details {
    fn into_profile(self) -> Profile {
        let mut profile = Profile::new();
        profile.full_name = self.full_name;
        profile.groups = self.groups.map(|groups| {
            groups.iter().map(|group| group.trim().to_owned()).filter(|group| !group.is_empty()).collect()
        });
        profile
    }
}

#[derive(Args)]
struct NewPassword {
    /// A file with the new password; otherwise it is LEAT_NEW_PASSWORD, or typed when asked
    #[arg(long, env = "LEAT_NEW_PASSWORD_FILE", value_name = "FILE")]
    new_password_file: Option<PathBuf>,
}

impl NewPassword {
    fn read(&self, user: &str) -> Result<String> {
        let password = Password::New.read(self.new_password_file.as_deref(), user);
        password.map_err(|error| Failure::new(Exit::Usage, format!("{error:#}")))
    }
}

impl Users {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let (client, login) = self.connection.log_in().await?;
        let (done, name) = match self.command {
            Command::List(format) => return show(&client.users().await?, format, output),
            Command::Info { user, format } => {
                return show(&[client.user(user.name).info().await?], format, output);
            }
            Command::Create { user: Named { name }, details, password } => {
                client.user(&name).create(&password.read(&name)?, details.into_profile()).await?;
                ("Created", name)
            }
            Command::Update { user: Named { name }, details } => {
                client.user(&name).update(details.into_profile()).await?;
                ("Updated", name)
            }
            Command::Password { user: Named { name }, password } => {
                let (user, new) = (client.user(&name), password.read(&name)?);
                match login.filter(|login| login.user == name) {
                    Some(own) => user.change_password(&own.password, &new).await?,
                    None => user.reset_password(&new).await?,
                }
                ("Set the password of", name)
            }
            Command::Disable(Named { name }) => {
                client.user(&name).disable().await.map(|()| ("Disabled", name))?
            }
            Command::Enable(Named { name }) => {
                client.user(&name).enable().await.map(|()| ("Enabled", name))?
            }
            Command::Delete(Named { name }) => {
                client.user(&name).delete().await.map(|()| ("Deleted", name))?
            }
        };
        advise(format_args!("{done} user {name}"));
        Ok(())
    }
}

fn show(users: &[UserInfo], format: Format, output: &mut Output) -> Result<()> {
    let updated = |user: &UserInfo| humantime::format_rfc3339_seconds(user.updated).to_string();
    if format.json {
        return users.iter().try_for_each(|user| {
            output.json(&json!({
                "name": user.name,
                "full_name": user.full_name,
                "groups": user.groups,
                "disabled": user.disabled,
                "updated": updated(user),
            }))
        });
    }
    let filled = |text: String| or_nothing(Some(text).filter(|text| !text.is_empty()));
    let row = |user: &UserInfo| {
        let state = if user.disabled { "disabled" } else { "enabled" }.to_owned();
        [
            user.name.clone(),
            state,
            filled(user.groups.join(",")),
            updated(user),
            filled(user.full_name.clone()),
        ]
    };
    output.line(table::list(
        ["USER", "STATE", "GROUPS", "UPDATED", "FULL NAME"].map(Text),
        users.iter().map(row),
    ))
}
