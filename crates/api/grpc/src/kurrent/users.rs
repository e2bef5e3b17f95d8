//! The Users service.

use futures_util::{StreamExt, stream};
use leat_app::Access;
use leat_domain::access::{Profile, User};
use leat_wire::event_store::client::users::details_resp::{UserDetails, user_details};
use leat_wire::event_store::client::users::users_server::{Users, UsersServer};
use leat_wire::event_store::client::users::*;
use tonic::{Request, Response, Status};

use super::convert::ticks;
use super::errors::status;
use crate::Responses;
use crate::request::{caller, client};
use crate::status::required;

pub struct Service(Access);

pub fn service(access: &Access) -> UsersServer<Service> {
    UsersServer::new(Service(access.clone()))
}

type Answer<T> = Result<Response<T>, Status>;

fn done<T: Default>(outcome: Result<(), leat_app::Error>) -> Answer<T> {
    outcome.map(|()| Response::new(T::default())).map_err(status)
}

#[tonic::async_trait]
impl Users for Service {
    type DetailsStream = Responses<DetailsResp>;

    async fn create(&self, request: Request<CreateReq>) -> Answer<CreateResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        let profile = Profile { full_name: user.full_name, groups: user.groups };
        done(self.0.create_user(&caller, &user.login_name, profile, &user.password).await)
    }

    async fn update(&self, request: Request<UpdateReq>) -> Answer<UpdateResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        if !user.password.is_empty() {
            return Err(Status::invalid_argument(
                "an update changes no password: leave it empty, and use ResetPassword",
            ));
        }
        done(self.0.update_user(&caller, &user.login_name, Some(user.full_name), Some(user.groups)).await)
    }

    async fn delete(&self, request: Request<DeleteReq>) -> Answer<DeleteResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        done(self.0.delete_user(&caller, &user.login_name).await)
    }

    async fn disable(&self, request: Request<DisableReq>) -> Answer<DisableResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        done(self.0.set_disabled(&caller, &user.login_name, true).await)
    }

    async fn enable(&self, request: Request<EnableReq>) -> Answer<EnableResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        done(self.0.set_disabled(&caller, &user.login_name, false).await)
    }

    async fn details(&self, request: Request<DetailsReq>) -> Answer<Self::DetailsStream> {
        let (caller, user) = (caller(&request), request.into_inner().options.unwrap_or_default());
        let users = match user.login_name.as_str() {
            "" => self.0.users(&caller).await,
            name => self.0.user(&caller, name).await.map(|user| vec![user]),
        };
        Ok(Response::new(stream::iter(users.map_err(status)?).map(details).map(Ok).boxed()))
    }

    async fn change_password(&self, request: Request<ChangePasswordReq>) -> Answer<ChangePasswordResp> {
        let (caller, client) = (caller(&request), client(&request));
        let change_password_req::Options { login_name, current_password, new_password } =
            required(request.into_inner().options, "options")?;
        done(self.0.change_password(&caller, &client, &login_name, &current_password, &new_password).await)
    }

    async fn reset_password(&self, request: Request<ResetPasswordReq>) -> Answer<ResetPasswordResp> {
        let (caller, user) = (caller(&request), required(request.into_inner().options, "options")?);
        done(self.0.reset_password(&caller, &user.login_name, &user.new_password).await)
    }
}

fn details(User { name, profile, disabled, updated }: User) -> DetailsResp {
    let user_details = Some(UserDetails {
        login_name: name.to_string(),
        full_name: profile.full_name,
        groups: profile.groups,
        last_updated: Some(user_details::DateTime { ticks_since_epoch: ticks(updated) }),
        disabled,
    });
    DetailsResp { user_details }
}
