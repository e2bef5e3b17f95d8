import { Ban, CircleCheck, KeyRound, LockOpen, Pencil, Plus, Trash2 } from "lucide-preact";
import { api } from "./api";
import { useCaller } from "./caller";
import type { User } from "./generated/leat/v1/users_pb";
import { useQuery } from "./query";
import { Button } from "./ui/button";
import { act, ask } from "./ui/dialog";
import { Field, type Values } from "./ui/form";
import { Ago, Badge, Card, Page } from "./ui/layout";
import { Empty, Loaded } from "./ui/states";
import { Table } from "./ui/table";

export function UsersPage() {
  const { user, isAdmin } = useCaller();
  const newUser = (
    <Button primary icon={Plus} onClick={createUser}>
      New user
    </Button>
  );
  return (
    <Page
      title="Users"
      subtitle="Who can log in, and the groups that ACLs know them by."
      actions={user && isAdmin && newUser}
    >
      <Card>
        {user ? (
          <UserTable own={user} />
        ) : (
          <Empty icon={LockOpen} title="This server has no logins">
            Everyone who can reach it may do everything. Start it with <code>--tls-cert</code> and{" "}
            <code>--tls-key</code> to have users.
          </Empty>
        )}
      </Card>
    </Page>
  );
}

function UserTable({ own }: { own: User }) {
  const query = useQuery(({ signal }) => api.listUsers({}, { signal }), [], 10_000);
  const buttons = (user: User) => (
    <>
      <Button quiet icon={Pencil} title="Edit" onClick={() => editUser(user)} />
      <Button
        quiet
        icon={KeyRound}
        title="Set password"
        onClick={() => (user.name === own.name ? changeOwnPassword(user) : resetPassword(user))}
      />
      {user.disabled ? (
        <Button quiet icon={CircleCheck} title="Enable" onClick={() => enableUser(user)} />
      ) : (
        <Button quiet icon={Ban} title="Disable" onClick={() => disableUser(user)} />
      )}
      <Button quiet icon={Trash2} title="Delete" onClick={() => deleteUser(user)} />
    </>
  );
  return (
    <Loaded query={query}>
      {({ users }) => (
        <Table
          rows={users}
          keyOf={({ name }) => name}
          columns={[
            { head: "User", class: "name", cell: ({ name }) => <strong>{name}</strong> },
            { head: "Full name", class: "name wide", cell: ({ fullName }) => fullName },
            { head: "Groups", class: "fill mono muted wide", cell: ({ groups }) => groups.join(", ") },
            {
              head: "State",
              cell: ({ disabled }) => (
                <Badge tone={disabled ? "quiet" : "good"}>{disabled ? "Disabled" : "Enabled"}</Badge>
              ),
            },
            { head: "Changed", class: "number muted wide", cell: ({ updated }) => <Ago at={updated} /> },
            { head: "", class: "buttons", cell: buttons },
          ]}
        />
      )}
    </Loaded>
  );
}

function ProfileFields({ user }: { user?: User }) {
  return (
    <>
      <Field label="Full name" name="fullName" initial={user?.fullName} />
      <Field
        label="Groups"
        name="groups"
        lines={3}
        initial={user?.groups.join("\n")}
        hint="One on each line. $admins may do everything, and $ops manage groups and indexes."
      />
    </>
  );
}

function groupsOf(values: Values): string[] {
  return values.list("groups", "\n");
}

function PasswordFields() {
  return (
    <div class="fields">
      <Field label="New password" name="password" type="password" autocomplete="new-password" required />
      <Field label="Repeat it" name="repeated" type="password" autocomplete="new-password" required />
    </div>
  );
}

function passwordOf(values: Values): string {
  if (values.text("password") !== values.text("repeated")) throw new Error("The two passwords differ.");
  return values.text("password");
}

function createUser(): void {
  ask({
    title: "New user",
    submit: "Create",
    body: (
      <>
        <Field label="User name" name="name" required />
        <PasswordFields />
        <ProfileFields />
      </>
    ),
    run: async (values) => {
      const [name, fullName] = [values.text("name"), values.text("fullName")];
      await api.createUser({ name, fullName, groups: groupsOf(values), password: passwordOf(values) });
      return `Created ${name}.`;
    },
  });
}

function editUser(user: User): void {
  ask({
    title: `Edit ${user.name}`,
    submit: "Save",
    body: <ProfileFields user={user} />,
    run: async (values) => {
      await api.updateUser({
        name: user.name,
        fullName: values.text("fullName"),
        groups: { names: groupsOf(values) },
      });
      return `Saved ${user.name}.`;
    },
  });
}

function resetPassword({ name }: User): void {
  ask({
    title: `Set the password of ${name}`,
    submit: "Set password",
    body: (
      <>
        <p>This ends the user's logins and subscriptions.</p>
        <PasswordFields />
      </>
    ),
    run: async (values) => {
      await api.setPassword({ name, password: passwordOf(values) });
      return `Set the password of ${name}.`;
    },
  });
}

export function changeOwnPassword({ name }: User): void {
  ask({
    title: "Change your password",
    submit: "Change password",
    body: (
      <>
        <p>This ends all your logins and subscriptions, so you will be asked to log in again.</p>
        <Field
          label="Current password"
          name="current"
          type="password"
          autocomplete="current-password"
          required
        />
        <PasswordFields />
      </>
    ),
    run: async (values) => {
      await api.setPassword({ name, password: passwordOf(values), currentPassword: values.text("current") });
      return undefined;
    },
  });
}

function enableUser({ name }: User): void {
  act(() => api.enableUser({ name }), `Enabled ${name}.`);
}

function disableUser({ name }: User): void {
  ask({
    title: `Disable ${name}?`,
    submit: "Disable",
    danger: true,
    body: <p>This ends the user's logins and subscriptions, and refuses new ones until it is enabled.</p>,
    run: () => api.disableUser({ name }).then(() => `Disabled ${name}.`),
  });
}

function deleteUser({ name }: User): void {
  ask({
    title: `Delete ${name}?`,
    submit: "Delete",
    danger: true,
    body: (
      <p>
        This ends the user's logins and subscriptions. ACLs that name it stay, and apply to a new user of that
        name.
      </p>
    ),
    run: () => api.deleteUser({ name }).then(() => `Deleted ${name}.`),
  });
}
