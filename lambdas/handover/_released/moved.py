"""Where the modules and names of release 0.1.0 are now. New code imports from the new home.

    "handover.old": "handover.new"              a module or a package, with all that is in it
    "handover.old:name": "handover.new"         one name, whether or not its module is still there
    "handover.old:name": "handover.new:other"   one name that was also renamed

A name's own row wins over its module's. What was retired has a wrapper in a module beside this one.
"""

MOVED: dict[str, str] = {}
