// This page's own verdicts, so that its undo never takes back another reviewer's. They outlast a reload.

import { post, state } from "./api.js";
import { toast } from "./dom.js";

const slot = () => `verdicts ${state.search.key}`;
const mine = () => JSON.parse(sessionStorage.getItem(slot()) ?? "[]");
const store = (verdicts) => sessionStorage.setItem(slot(), JSON.stringify(verdicts));

export const canUndo = () => mine().length > 0;
export const remember = (verdict) => store([...mine(), verdict]);

export async function undo() {
  const verdict = mine().at(-1);
  if (verdict === undefined) throw new Error("You have given no verdict on this page to undo.");
  const forget = () => store(mine().filter((each) => each !== verdict));
  const undone = await post("/undo", { verdict }).catch((error) => {
    if (error.refused) forget(); // it was taken back elsewhere
    throw error;
  });
  forget();
  toast(`Took back “${undone.kind}”${undone.candidate ? ` on ${undone.candidate}` : ""}.`);
  return undone;
}
