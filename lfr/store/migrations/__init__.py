"""All that is known of older stores. The rest of the code knows today's format only.

`reading` converts in memory, `upgrade` on disk, and `format1` and `format2` know the formats.
"""
