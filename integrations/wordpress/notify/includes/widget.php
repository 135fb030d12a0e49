<?php
/** The shortcodes such as [notify_bell], their token route, the Web Push service worker, and sign-out. */

namespace Notify;

const TOKEN_LIFETIME_SECONDS = 3600;
const WIDGET_ATTRIBUTES = ['theme', 'accent', 'background', 'text', 'badge', 'lang', 'inbox-url', 'link-only', 'include', 'exclude', 'hide', 'type', 'channels', 'tabs', 'toasts'];

function encode_base64url(string $bytes): string
{
    return rtrim(strtr(base64_encode($bytes), '+/', '-_'), '=');
}

function build_widget_token(int $user_id): string
{
    $claims = ['sub' => (string) $user_id, 'iat' => time(), 'exp' => time() + TOKEN_LIFETIME_SECONDS];
    $signed = encode_base64url('{"alg":"HS256","typ":"JWT"}') . '.' . encode_base64url(json_encode($claims));
    return $signed . '.' . encode_base64url(hash_hmac('sha256', $signed, get_setting('widget_secret'), true));
}

function has_widget(): bool
{
    return get_setting('url') && get_setting('widget_secret');
}

/** Return the element `notify-$name`. It holds no token, so a page cache cannot show it to another user. */
function render_element(string $name, $shortcode_attributes): string
{
    if (!is_user_logged_in() || !has_widget()) {
        return '';
    }
    $attributes = array_intersect_key((array) $shortcode_attributes, array_flip(WIDGET_ATTRIBUTES));
    if (isset($attributes['inbox-url'])) { // any author can write a shortcode
        $attributes['inbox-url'] = esc_url_raw($attributes['inbox-url'], ['http', 'https']);
    }
    $attributes['token-url'] = admin_url('admin-ajax.php?action=notify_token');
    $attributes['service-worker'] = admin_url('admin-ajax.php?action=notify_service_worker');
    $html = '';
    foreach ($attributes as $attribute => $value) {
        $html .= " $attribute=\"" . esc_attr($value) . '"';
    }
    wp_enqueue_script('notify', get_base_url() . '/widget/embed.js', [], null, true);
    return "<notify-$name$html></notify-$name>";
}

/** Print the script that ends the last user's pushes and widgets, if the visitor is signed out. */
function print_sign_out_script(): void
{
    if (!is_user_logged_in() && has_widget()) {
        wp_print_script_tag(['src' => get_base_url() . '/widget/embed.js', 'data-signed-out' => true, 'async' => true]);
    }
}

/** Browsers accept a service worker only from the site's own origin. */
function serve_service_worker(): void
{
    header('Content-Type: text/javascript');
    exit('importScripts(' . wp_json_encode(get_base_url() . '/static/widget/notify-sw.js') . ');');
}

foreach (['bell', 'inbox', 'preferences', 'push'] as $element_name) {
    add_shortcode("notify_$element_name", fn($attributes) => render_element($element_name, $attributes));
}
add_action('wp_ajax_notify_token', fn() => wp_send_json(['token' => build_widget_token(get_current_user_id())]));
add_action('wp_ajax_nopriv_notify_token', fn() => wp_send_json(['error' => 'Sign in first.'], 401));
foreach (['wp_ajax_', 'wp_ajax_nopriv_'] as $hook_prefix) {
    add_action("{$hook_prefix}notify_service_worker", __NAMESPACE__ . '\serve_service_worker');
}
add_action('wp_footer', __NAMESPACE__ . '\print_sign_out_script');
add_action('login_footer', __NAMESPACE__ . '\print_sign_out_script');
