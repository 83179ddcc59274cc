"""The web page. Its markup, styles and scripts are in templates/."""

from .exporter import HtmlExporter, template_folder

__all__ = ["HtmlExporter", "template_folder"]
