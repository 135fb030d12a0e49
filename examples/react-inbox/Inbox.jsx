import { useEffect, useState } from "react";

/** Returns the newest notices and the unread count, and keeps them current. */
function useInbox(client, archived) {
  const [inbox, setInbox] = useState({ items: [], count: 0 });
  const [error, setError] = useState(null);
  useEffect(() => {
    let latestRequest;
    async function loadInbox() {
      const request = (latestRequest = Promise.all([client.listNotices({ archived }), client.countUnread()]));
      const [{ items }, count] = await request;
      if (request !== latestRequest) return; // a later request has superseded this one
      setInbox({ items, count });
      setError(null);
    }
    function handleError(error) {
      if (error.status === 401) setInbox({ items: [], count: 0 }); // the user has signed out
      setError(error);
    }
    const reloadInbox = () => loadInbox().catch(handleError);
    const unsubscribe = client.subscribe(reloadInbox);
    reloadInbox();
    return () => {
      latestRequest = null;
      unsubscribe();
    };
  }, [client, archived]);
  return { ...inbox, error, setError };
}

function Notice({ notice, client, archived, onError }) {
  const { id, text, link, read, actions } = notice;
  const outcome = notice.resolution ?? actions.find((action) => action.id === notice.chosen_action)?.label;
  const renderButton = (label, send) => <button key={label} onClick={() => send().catch(onError)}>{label}</button>;
  return (
    <li>
      <p style={{ fontWeight: read ? 400 : 700 }}>{link ? <a href={link}>{text}</a> : text}</p>
      {outcome && <em>{outcome} </em>}
      {actions.map((action) =>
        action.url
          ? <a key={action.id} href={action.url}>{action.label}</a>
          : !outcome && renderButton(action.label, () => client.chooseAction(id, action.id)),
      )}
      {read ? renderButton("Mark as unread", () => client.markUnread(id)) : renderButton("Mark as read", () => client.markRead([id]))}
      {archived ? renderButton("Restore", () => client.restoreNotice(id)) : renderButton("Archive", () => client.archiveNotice(id))}
    </li>
  );
}

export function Inbox({ client }) {
  const [archived, setArchived] = useState(false);
  const { items, count, error, setError } = useInbox(client, archived);
  return (
    <section>
      <h2>Notifications ({count})</h2>
      <label>
        <input type="checkbox" checked={archived} onChange={(event) => setArchived(event.target.checked)} /> Archived
      </label>
      {error && <p role="alert">{error.message}</p>}
      <ul>
        {items.map((notice) => <Notice key={notice.id} notice={notice} client={client} archived={archived} onError={setError} />)}
      </ul>
    </section>
  );
}
