import { Activity, Funnel, Rows3, Sigma, UsersRound, Waypoints } from "lucide-preact";
import { to } from "./routes";

/** The navigation. `key` is a section's shortcut after `g`, and `paths` are how its pages' addresses start. */
export const SECTIONS = [
  { label: "Overview", key: "o", icon: Activity, href: to.overview(), paths: [""] },
  { label: "Groups", key: "g", icon: Waypoints, href: to.groups(), paths: ["groups"] },
  {
    label: "Streams",
    key: "s",
    icon: Rows3,
    href: to.names("streams"),
    paths: ["streams", "categories", "types", "correlations"],
  },
  { label: "Indexes", key: "i", icon: Funnel, href: to.indexes(), paths: ["indexes", "new-index"] },
  {
    label: "Projections",
    key: "p",
    icon: Sigma,
    href: to.projections(),
    paths: ["projections", "projection-editor"],
  },
  { label: "Users", key: "u", icon: UsersRound, href: to.users(), paths: ["users"] },
];
