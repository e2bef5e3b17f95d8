//! Managing users.

use leat_app::Error;
use leat_domain::access::{Profile, User};

use crate::wire::wire_timestamp;
use crate::{Call, pb};

pub async fn create(call: Call, request: pb::CreateUserRequest) -> Result<(), Error> {
    let profile = Profile { full_name: request.full_name, groups: request.groups };
    call.services.access.create_user(&call.caller, &request.name, profile, &request.password).await
}

pub async fn update(call: Call, request: pb::UpdateUserRequest) -> Result<(), Error> {
    let groups = request.groups.map(|groups| groups.names);
    call.services.access.update_user(&call.caller, &request.name, request.full_name, groups).await
}

pub async fn delete(call: Call, request: pb::DeleteUserRequest) -> Result<(), Error> {
    call.services.access.delete_user(&call.caller, &request.name).await
}

pub async fn disable(call: Call, request: pb::DisableUserRequest) -> Result<(), Error> {
    call.services.access.set_disabled(&call.caller, &request.name, true).await
}

pub async fn enable(call: Call, request: pb::EnableUserRequest) -> Result<(), Error> {
    call.services.access.set_disabled(&call.caller, &request.name, false).await
}

pub async fn set_password(call: Call, request: pb::SetPasswordRequest) -> Result<(), Error> {
    let (Call { services, caller, client }, name, new) = (&call, &request.name, &request.password);
    match &request.current_password {
        Some(current) => services.access.change_password(caller, client, name, current, new).await,
        None => services.access.reset_password(caller, name, new).await,
    }
}

pub async fn get(call: Call, request: pb::GetUserRequest) -> Result<pb::GetUserResponse, Error> {
    let user = call.services.access.user(&call.caller, &request.name).await?;
    Ok(pb::GetUserResponse { user: Some(describe(user)) })
}

pub async fn caller(call: Call, _: pb::GetCallerRequest) -> Result<pb::GetCallerResponse, Error> {
    Ok(pb::GetCallerResponse { user: call.services.access.own_user(&call.caller)?.map(describe) })
}

pub async fn list(call: Call, _: pb::ListUsersRequest) -> Result<pb::ListUsersResponse, Error> {
    let users = call.services.access.users(&call.caller).await?;
    Ok(pb::ListUsersResponse { users: users.into_iter().map(describe).collect() })
}

fn describe(User { name, profile: Profile { full_name, groups }, disabled, updated }: User) -> pb::User {
    pb::User { name: name.to_string(), full_name, groups, disabled, updated: wire_timestamp(updated) }
}
