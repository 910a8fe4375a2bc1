"""Sphinx settings of the API reference, which `make docs` builds."""

import pyg_mmrec.datasets

project = "pyg_mmrec"
release = pyg_mmrec.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
python_use_unqualified_type_names = True
napoleon_use_ivar = True
napoleon_custom_sections = ["Shapes"]
html_show_copyright = False
html_theme_options = {"page_width": "1100px", "sidebar_width": "260px"}

# Autodoc reads `dir`, which lacks the names that load on first use.
for package in pyg_mmrec, pyg_mmrec.datasets:
    vars(package).update({name: getattr(package, name) for name in package.__all__})
