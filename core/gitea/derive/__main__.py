"""python -m prefect_gitea.gitea.derive URL > core/gitea/catalogue.json"""

import argparse

import httpx

from prefect_gitea.gitea.derive.operations import catalogue_text

parser = argparse.ArgumentParser(description="Print the catalogue of a running Gitea's actions.")
parser.add_argument("url", help="Gitea's address")
try:
    reply = httpx.get(f"{parser.parse_args().url.rstrip('/')}/swagger.v1.json").raise_for_status()
except httpx.HTTPError as error:
    parser.error(f"cannot read the API description: {error}")
print(catalogue_text(reply.json()))
