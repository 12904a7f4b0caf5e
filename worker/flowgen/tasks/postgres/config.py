"""The models of the PostgreSQL tasks."""

from flowgen.tasks.postgres.cdc_config import PostgresCdcConfig as PostgresCdcConfig
