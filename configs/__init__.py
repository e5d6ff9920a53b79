"""The packaged configs, which ship as `grada_mm.configs`."""
