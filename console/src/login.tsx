import { logIn, needsLogin } from "./api";
import { Field, Form } from "./ui/form";

export function LoginPage() {
  return (
    <main class="alone">
      <div class="card login">
        <img src="console/icon.svg" alt="" width={40} height={40} />
        <h1>Log in to Leat</h1>
        <p class="muted">{location.host}</p>
        <Form
          submit="Log in"
          run={async (values) => {
            await logIn(values.text("name"), values.text("password"));
            needsLogin.set(false);
          }}
        >
          <Field label="User name" name="name" autocomplete="username" required autofocus />
          <Field label="Password" name="password" type="password" autocomplete="current-password" required />
        </Form>
      </div>
    </main>
  );
}
