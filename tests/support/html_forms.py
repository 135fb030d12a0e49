"""Reads the forms of rendered pages as a browser submits them."""

_CONTROL_XPATH = "*[self::input or self::select or self::textarea][@name]"
_IS_ENABLED = "[not(ancestor-or-self::*[@disabled])][not(ancestor::template)]"


def list_controls(form):
    """Return the enabled, named controls of the lxml element `form`, including those outside it."""
    return form.xpath(
        f".//{_CONTROL_XPATH}[not(@form)]{_IS_ENABLED} | //{_CONTROL_XPATH}[@form=$id]{_IS_ENABLED}",
        id=form.get("id", ""),
    )


def get_control_type(control):
    return control.get("type", "text") if control.tag == "input" else control.tag


def get_control_value(control):
    """Return the value that `control` submits, or None if it submits none."""
    control_type = get_control_type(control)
    if control_type in ("checkbox", "radio"):
        return control.get("value", "on") if "checked" in control.attrib else None
    if control_type == "textarea":
        return control.text_content().removeprefix("\n")
    return None if control_type == "file" else control.value or ""


def get_form_values(form):
    """Return the values that `form` submits unchanged, as a list for each name."""
    values = {}
    for control in list_controls(form):
        if (value := get_control_value(control)) is not None:
            values.setdefault(control.name, []).append(value)
    return values
