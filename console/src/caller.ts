// Who is logged in. The server decides what they may do; this only spares them buttons that cannot work.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { User } from "./generated/leat/v1/users_pb";

/** `undefined` on a server without logins. */
export const CallerContext = createContext<User | undefined>(undefined);

export function useCaller(): { user?: User; isAdmin: boolean; isOperator: boolean } {
  const user = useContext(CallerContext);
  const isAdmin = !user || user.groups.includes("$admins");
  return { user, isAdmin, isOperator: isAdmin || user.groups.includes("$ops") };
}
