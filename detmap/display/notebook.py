"""A printout's sections as HTML, for a notebook."""

from collections.abc import Iterable

import jinja2

from detmap.display.terminal import Section, cell

# The two classes keep MathJax from reading dollar signs in a name as a formula.
TEMPLATE = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
    """<div class="tex2jax_ignore mathjax_ignore">
{% for section in sections %}
{% if section is string %}<p>{{ section }}</p>
{% elif section.header is undefined %}{% for item in section %}<p>{{ item }}</p>{% endfor %}
{% else %}
<table><thead><tr>{% for title in section.header %}
<th{% if loop.first %} style="text-align:left"{% endif %}>{{ title }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in section.rows %}<tr>{% for value in row %}
<td style="text-align:{{ 'left' if loop.first else 'right' }}">{{ cell(value) }}</td>
{% endfor %}</tr>{% endfor %}</tbody></table>
{% endif %}
{% endfor %}
</div>"""
)


def html(sections: Iterable[Section]) -> str:
    return TEMPLATE.render(sections=sections, cell=cell)
