"""One adapter per framework. They are the only code that imports one."""
