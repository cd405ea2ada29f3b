"""Find the prompt that makes a black-box language model do a task best, under a budget.

The exports are listed in `__init__.pyi` and imported on first use. A command can therefore handle
Ctrl-C before it imports anything slow, and imports only the parts that its run uses.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
