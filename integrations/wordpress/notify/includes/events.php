<?php
/** Lets a theme or a plug-in publish an event with `do_action('notify_publish', $event)`. */

namespace Notify;

/** Publish `$event`, the body of `POST /events`. A WP_User or an integer in `to` is a user of this site. */
function publish_event(array $event): void
{
    $recipients = $event['to'] ?? [];
    $event['to'] = array_map(function ($recipient) {
        $user = is_int($recipient) ? get_userdata($recipient) : $recipient;
        return $user instanceof \WP_User ? describe_user($user) : (is_int($recipient) ? (string) $recipient : $recipient);
    }, is_array($recipients) && wp_is_numeric_array($recipients) ? array_values($recipients) : [$recipients]);
    // With a key, a request that is repeated from the queue publishes once.
    report_change('POST', 'events', $event + ['producer' => 'wordpress', 'idempotency_key' => bin2hex(random_bytes(16))]);
}

add_action('notify_publish', __NAMESPACE__ . '\publish_event');
