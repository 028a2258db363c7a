"""`toolgate eval`: cases, how they are judged, and the report."""
