"""Carries open runs over from earlier formats. The tables' own migrations are in `store/migrations`."""
