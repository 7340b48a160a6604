// Pieces that several of the frame's views are made of.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { ConversationInfo } from "../protocol";
import { requests } from "../store";
import { Icon } from "../ui";
import { unseen } from "./attention";
import { narrow } from "./screen";

const STATES = {
  idle: "Idle",
  running: "Running",
  waiting: "Needs an answer",
  unseen: "Finished",
  failed: "Failed",
  archived: "Archived",
};

export function State({ info, worded }: { info: ConversationInfo; worded?: boolean }) {
  const failed = info.last_status === "failed" || info.last_status === "interrupted";
  const resting = info.archived ? "archived" : failed ? "failed" : unseen.value.has(info.id) ? "unseen" : "idle";
  const state = info.state === "idle" ? resting : info.state;
  return (
    <span class={`state state-${state}`} title={STATES[state]}>
      <span class={state === "running" ? "spinner" : "state-dot"} />
      <span class={worded ? "" : "sr-only"}>{STATES[state]}</span>
    </span>
  );
}

/** The top of a view. On a narrow screen it leads back to the list. */
export function Bar({ title, children }: { title: string; children?: ComponentChildren }) {
  const count = requests.value.length;
  return (
    <div class="bar">
      {narrow.value && (
        <a class="button button-ghost bar-back" href="#/">
          <Icon name="chevron-left" />
          <span class="sr-only">Conversations</span>
          {count > 0 && <span class="count">{count}</span>}
        </a>
      )}
      <h1 class="truncate" title={title}>
        {title}
      </h1>
      {children}
    </div>
  );
}

interface SomeProps<T> {
  of: T[];
  first: number;
  noun?: string;
  children(item: T): ComponentChildren;
}

/** The `first` items, and more on request, so that a list of any length is quick. */
export function Some<T>({ of, first, noun = "", children }: SomeProps<T>) {
  const [limit, setLimit] = useState(first);
  return (
    <>
      {of.slice(0, limit).map(children)}
      {of.length > limit && (
        <button type="button" class="list-row list-row-more" onClick={() => setLimit(limit * 2 + 20)}>
          {(of.length - limit).toLocaleString("en")} more {noun}
        </button>
      )}
    </>
  );
}
